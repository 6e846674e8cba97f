"""One job for each operator, written for jaxmask and, at its best, for each peer."""
