device: auto             # cpu, cuda, cuda:1, ...; auto takes a GPU if there is one
