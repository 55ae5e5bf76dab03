"""The public functions. Each validates its options and passes its arguments to `dispatch`."""
