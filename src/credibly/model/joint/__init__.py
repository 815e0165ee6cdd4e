"""Models of several outcomes, and of predictors that are missing or measured with error."""
