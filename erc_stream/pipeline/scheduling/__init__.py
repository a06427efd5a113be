"""Fair scheduling and the overload policy, for the embedded runner and the workers."""
