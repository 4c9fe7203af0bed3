# pragma version 0.4.3
"""
@notice As much of ERC-721 as the tests need. Anyone may mint.
        `vyper -f bytecode_runtime collectible.vy` gives collectible.hex.
"""

event Transfer:
    sender: indexed(address)
    receiver: indexed(address)
    item: indexed(uint256)

event Approval:
    owner: indexed(address)
    approved: indexed(address)
    item: indexed(uint256)

event ApprovalForAll:
    owner: indexed(address)
    operator: indexed(address)
    approved: bool

ownerOf: public(HashMap[uint256, address])


@external
def mint(item: uint256):
    assert self.ownerOf[item] == empty(address)
    self.ownerOf[item] = msg.sender
    log Transfer(sender=empty(address), receiver=msg.sender, item=item)


@external
def transferFrom(sender: address, receiver: address, item: uint256):
    assert self.ownerOf[item] == msg.sender and sender == msg.sender
    self.ownerOf[item] = receiver
    log Transfer(sender=sender, receiver=receiver, item=item)


@external
def approve(approved: address, item: uint256):
    log Approval(owner=msg.sender, approved=approved, item=item)


@external
def setApprovalForAll(operator: address, approved: bool):
    log ApprovalForAll(owner=msg.sender, operator=operator, approved=approved)
