"""Users' own tables: from files to the tensors that all sites agree on."""
