"""EVM networks for agent-sdk.

Other plugins may use `abi`, `typed_data`, `crypto` and `addresses`, and `place_token` and
`place_contract` from `contracts`. Nothing is imported here, since every start runs this file.
"""
