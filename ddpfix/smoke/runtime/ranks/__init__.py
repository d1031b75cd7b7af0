"""Process groups on gloo, and the record of what each rank does in them."""
