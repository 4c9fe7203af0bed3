"""Solana for agent-sdk: transfers and transactions, on paper and live."""
