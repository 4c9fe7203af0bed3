# pragma version ~=0.4.3
# A contract that does what the sender's tests need to see. To rebuild it:
# vyper -f bytecode_runtime evm_gadget.vy > evm_gadget.hex

from ethereum.ercs import IERC20

event Transfer:
    sender: indexed(address)
    recipient: indexed(address)
    tokenId: indexed(uint256)

event Approval:
    owner: indexed(address)
    spender: indexed(address)
    tokenId: indexed(uint256)

event ApprovalForAll:
    owner: indexed(address)
    operator: indexed(address)
    approved: bool

closed: bool
entries: public(uint256)
ownerOf: public(HashMap[uint256, address])


@external
def enter():
    assert not self.closed, "The gate is closed"
    self.entries += 1


@external
def close():
    self.closed = True


@external
def pay(to: address, amount: uint256):
    send(to, amount)


@external
def sell(token: IERC20, amount: uint256, price: uint256):
    assert extcall token.transferFrom(msg.sender, self, amount, default_return_value=True)
    send(msg.sender, price)


@external
def mint(tokenId: uint256):
    self.ownerOf[tokenId] = msg.sender
    log Transfer(sender=empty(address), recipient=msg.sender, tokenId=tokenId)


@external
def transferFrom(sender: address, recipient: address, tokenId: uint256):
    assert self.ownerOf[tokenId] == sender and sender == msg.sender
    self.ownerOf[tokenId] = recipient
    log Transfer(sender=sender, recipient=recipient, tokenId=tokenId)


@external
def approve(spender: address, tokenId: uint256):
    log Approval(owner=msg.sender, spender=spender, tokenId=tokenId)


@external
def setApprovalForAll(operator: address, approved: bool):
    log ApprovalForAll(owner=msg.sender, operator=operator, approved=approved)


# As an ERC-20 that returns false in place of reverting.
@external
def transfer(recipient: address, amount: uint256) -> bool:
    return False


@external
@view
def balanceOf(owner: address) -> uint256:
    return 100
