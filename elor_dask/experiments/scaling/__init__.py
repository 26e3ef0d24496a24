"""How time, memory and quality change with the size of the data and of the cluster."""
