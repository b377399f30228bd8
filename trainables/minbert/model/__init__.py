"""The network: BERT, the poolings, the heads and their losses."""
