"""What `bench` measures beside a call's time, to say why it takes that long."""
