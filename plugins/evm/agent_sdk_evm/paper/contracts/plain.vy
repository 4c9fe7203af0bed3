# pragma version ~=0.4.3
"""
@notice An ERC-20 token with EIP-2612 permits. Its domain's version is "2", as USDC's is.
"""

from . import ledger

initializes: ledger
exports: ledger.__interface__

DOMAIN_TYPE: constant(bytes32) = keccak256(
    "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
)
PERMIT_TYPE: constant(bytes32) = keccak256(
    "Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)"
)

version: public(constant(String[1])) = "2"
nonces: public(HashMap[address, uint256])


@external
def transfer(receiver: address, amount: uint256) -> bool:
    assert receiver != empty(address), "ERC20: transfer to the zero address"
    ledger.move(msg.sender, receiver, amount)
    return True


@external
def transferFrom(sender: address, receiver: address, amount: uint256) -> bool:
    assert receiver != empty(address), "ERC20: transfer to the zero address"
    ledger.use_allowance(sender, amount)
    ledger.move(sender, receiver, amount)
    return True


@external
def approve(spender: address, amount: uint256) -> bool:
    ledger.allow(msg.sender, spender, amount)
    return True


@external
def permit(
    owner: address,
    spender: address,
    amount: uint256,
    deadline: uint256,
    v: uint8,
    r: bytes32,
    s: bytes32,
):
    assert block.timestamp <= deadline, "EIP2612: permit is expired"
    nonce: uint256 = self.nonces[owner]
    fields: bytes32 = keccak256(abi_encode(PERMIT_TYPE, owner, spender, amount, nonce, deadline))
    signer: address = ecrecover(keccak256(concat(x"1901", self.domain(), fields)), v, r, s)
    assert signer == owner and owner != empty(address), "EIP2612: invalid signature"
    self.nonces[owner] = nonce + 1
    ledger.allow(owner, spender, amount)


@external
@view
def DOMAIN_SEPARATOR() -> bytes32:
    return self.domain()


@internal
@view
def domain() -> bytes32:
    return keccak256(
        abi_encode(DOMAIN_TYPE, keccak256(ledger.name), keccak256(version), chain.id, self)
    )
