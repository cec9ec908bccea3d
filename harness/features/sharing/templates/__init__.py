"""The CI jobs that `init --ci` writes. This is a package so that a wheel holds them."""
