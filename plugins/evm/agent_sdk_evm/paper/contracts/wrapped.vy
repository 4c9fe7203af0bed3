# pragma version ~=0.4.3
"""
@notice The wrapped native token. Wrapping logs Deposit or Withdrawal, and no Transfer.
"""

from . import ledger

initializes: ledger
exports: (ledger.balanceOf, ledger.allowance, ledger.decimals, ledger.symbol, ledger.name)

event Deposit:
    owner: indexed(address)
    value: uint256

event Withdrawal:
    owner: indexed(address)
    value: uint256


@external
@payable
def __default__():
    self.wrap()


@external
@payable
def deposit():
    self.wrap()


@external
def withdraw(amount: uint256):
    assert ledger.balanceOf[msg.sender] >= amount, "ERC20: burn amount exceeds balance"
    ledger.balanceOf[msg.sender] -= amount
    log Withdrawal(owner=msg.sender, value=amount)
    send(msg.sender, amount)


@external
@view
def totalSupply() -> uint256:
    return self.balance


@external
def transfer(receiver: address, amount: uint256) -> bool:
    ledger.move(msg.sender, receiver, amount)
    return True


@external
def transferFrom(sender: address, receiver: address, amount: uint256) -> bool:
    if sender != msg.sender:
        ledger.use_allowance(sender, amount)
    ledger.move(sender, receiver, amount)
    return True


@external
def approve(spender: address, amount: uint256) -> bool:
    ledger.allow(msg.sender, spender, amount)
    return True


@internal
@payable
def wrap():
    ledger.balanceOf[msg.sender] += msg.value
    log Deposit(owner=msg.sender, value=msg.value)
