"""From a call to running code: finds a variant that fits, or has one compiled and keeps it."""
