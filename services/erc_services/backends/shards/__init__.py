"""The embedded backend's workers. A shard is one analyse worker, and the segment workers that feed it."""
