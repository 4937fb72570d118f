"""Work that spans hosts: gangs, reservations, and one run on every host."""
