"""The Cython beneath pandas. Its Python is read. A name that one version of pandas lacks is passed over."""
