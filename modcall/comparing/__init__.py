"""`compare`: what differs between two conditions, from the folders that `call` wrote."""
