"""Methods that need only products with A, and so take dense and sparse matrices alike."""
