"""Plain array code for every operator: the definition that fast kernels are tested against."""
