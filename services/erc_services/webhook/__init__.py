"""Webhook delivery of alerts, with signatures and retries."""

from erc_services.webhook.endpoint import WebhookEndpoint
from erc_services.webhook.outbox import forward_alerts, log_undelivered_alerts

__all__ = ["WebhookEndpoint", "forward_alerts", "log_undelivered_alerts"]
