"""What each rule of the workflow computes. Each step runs in a child process."""
