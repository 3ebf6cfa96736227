"""What an operator watches: liveness, logs, metrics and the doctor's checks."""
