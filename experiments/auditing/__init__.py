"""What is wrong with a data set: labels, copies, outliers and blank pictures."""
