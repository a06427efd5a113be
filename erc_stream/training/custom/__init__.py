"""Fine-tuning a bundle on a user's own labels: `erc-stream train custom`."""
