"""Four published architectures, made past-only, and the parts that they share."""
