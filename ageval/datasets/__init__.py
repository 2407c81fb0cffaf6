"""Cases and runs that come from users' files: golden sets, harvested traffic and imported logs."""
