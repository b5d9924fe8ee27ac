"""What `bench` and `profile` measure beside a call's time, to say why it takes that long."""
