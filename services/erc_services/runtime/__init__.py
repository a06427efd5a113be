"""What every server process shares: lifecycle, logging, probes, metrics, retry and the state directory."""
