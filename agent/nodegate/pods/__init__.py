"""A local pod's life, from CNI ADD to DEL. This is where its first packet is made right."""
