# pragma version ~=0.4.3
"""
@notice A token with the quirks of Ethereum's USDT: its functions return nothing, and an
        allowance must be set to zero before it is changed.
"""

from . import ledger

initializes: ledger
exports: ledger.__interface__


@external
def transfer(receiver: address, amount: uint256):
    ledger.move(msg.sender, receiver, amount)


@external
def transferFrom(sender: address, receiver: address, amount: uint256):
    ledger.use_allowance(sender, amount)
    ledger.move(sender, receiver, amount)


@external
def approve(spender: address, amount: uint256):
    assert amount == 0 or ledger.allowance[msg.sender][spender] == 0, "Set the allowance to 0 first"
    ledger.allow(msg.sender, spender, amount)
