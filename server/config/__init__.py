"""redis.conf, the command line and CONFIG SET."""
