"""Series in time: the Kalman filter that serves them all, and the times that it runs over."""
