"""The one training loop, its optimisers, and what is fitted on validation data after it."""
