"""The methods for a matrix that streams. Each takes a `Stream`, and returns an `Outcome`."""
