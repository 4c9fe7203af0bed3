"""Paper Solana: a node inside the process, which the live sender drives unchanged."""
