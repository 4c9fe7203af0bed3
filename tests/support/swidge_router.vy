# pragma version ~=0.4.3
"""
@notice A stand-in for a swap engine's contract, for tests only: anyone may take its stock.
        `vyper -f bytecode_runtime swidge_router.vy > swidge_router.hex` compiles it.
"""

from ethereum.ercs import IERC20

event Deposited:
    order: indexed(bytes32)

# How far the price has moved against the buyer since the quote, in basis points.
slip: public(uint256)


@external
@payable
def swap(
    order: bytes32,
    token_in: address,
    amount: uint256,
    token_out: address,
    quoted: uint256,
    minimum: uint256,
    recipient: address,
):
    self.take(token_in, amount, 0, msg.value)
    output: uint256 = quoted * (10000 - self.slip) // 10000
    assert output >= minimum, "Too little received"
    self.give(token_out, recipient, output)
    log Deposited(order=order)


@external
@payable
def deposit(order: bytes32, token: address, amount: uint256, fee: uint256, recipient: bytes32):
    self.take(token, amount, fee, msg.value)
    log Deposited(order=order)


@external
def pay(token: address, recipient: address, amounts: DynArray[uint256, 16]):
    for amount: uint256 in amounts:
        self.give(token, recipient, amount)


@external
def set_slip(slip: uint256):
    self.slip = slip


@internal
def take(token: address, amount: uint256, fee: uint256, sent: uint256):
    if token == empty(address):
        assert sent == amount + fee, "Wrong value"
    else:
        assert sent == fee, "Wrong value"
        assert extcall IERC20(token).transferFrom(msg.sender, self, amount, default_return_value=True)


@internal
def give(token: address, recipient: address, amount: uint256):
    if token == empty(address):
        raw_call(recipient, b"", value=amount)
    else:
        assert extcall IERC20(token).transfer(recipient, amount, default_return_value=True)
