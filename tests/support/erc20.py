"""As much of ERC-20 as web3.py needs to pay and to read a balance."""

ERC20_ABI = [
    {
        "type": "function",
        "name": name,
        "inputs": [{"name": "", "type": kind} for kind in inputs],
        "outputs": [{"name": "", "type": output}],
    }
    for name, inputs, output in [
        ("transfer", ["address", "uint256"], "bool"),
        ("balanceOf", ["address"], "uint256"),
    ]
]
