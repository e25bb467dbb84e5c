"""Speed, accuracy and memory beside the peers. See README.md in this folder."""
