"""What runs on a host: its consumer, heartbeat, guard and detection."""
