"""A server that we start for a trial, apart from all real data and from other machines."""
