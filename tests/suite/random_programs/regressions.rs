//! Faults that random programs or reviews found, each as the small program that shows it.
