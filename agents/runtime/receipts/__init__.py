"""What becomes of receipts once they are written: recovering those that a power cut lost, and folding old ones."""
