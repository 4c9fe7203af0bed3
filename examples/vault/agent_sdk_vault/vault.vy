# pragma version ~=0.4.3
"""
@notice A plain ERC-4626 vault, for paper and tests. It has no strategy: tokens that are sent
        to it are its yield. It is not audited, so put no real funds in it.
"""

from ethereum.ercs import IERC20
from ethereum.ercs import IERC20Detailed
from ethereum.ercs import IERC4626

implements: IERC20
implements: IERC4626

name: public(constant(String[11])) = "Paper vault"
symbol: public(constant(String[5])) = "SHARE"
asset: public(immutable(address))
decimals: public(immutable(uint8))

balanceOf: public(HashMap[address, uint256])
allowance: public(HashMap[address, HashMap[address, uint256]])
totalSupply: public(uint256)


@deploy
def __init__(token: address):
    asset = token
    decimals = staticcall IERC20Detailed(token).decimals()


@internal
@view
def held() -> uint256:
    return staticcall IERC20(asset).balanceOf(self)


@internal
@view
def to_shares(assets: uint256, round_up: bool) -> uint256:
    # One virtual share and token give an empty vault a rate.
    held: uint256 = self.held()
    return (assets * (self.totalSupply + 1) + (held if round_up else 0)) // (held + 1)


@internal
@view
def to_assets(shares: uint256, round_up: bool) -> uint256:
    supply: uint256 = self.totalSupply
    return (shares * (self.held() + 1) + (supply if round_up else 0)) // (supply + 1)


@internal
def move(sender: address, receiver: address, shares: uint256):
    self.balanceOf[sender] -= shares
    self.balanceOf[receiver] += shares
    log IERC20.Transfer(sender=sender, receiver=receiver, value=shares)


@internal
def enter(assets: uint256, shares: uint256, receiver: address):
    assert extcall IERC20(asset).transferFrom(msg.sender, self, assets, default_return_value=True)
    self.totalSupply += shares
    self.balanceOf[receiver] += shares
    log IERC20.Transfer(sender=empty(address), receiver=receiver, value=shares)
    log IERC4626.Deposit(sender=msg.sender, owner=receiver, assets=assets, shares=shares)


@internal
def leave(assets: uint256, shares: uint256, receiver: address, owner: address):
    if owner != msg.sender:
        self.allowance[owner][msg.sender] -= shares
    assert self.balanceOf[owner] >= shares, "Not enough shares"
    self.balanceOf[owner] -= shares
    self.totalSupply -= shares
    log IERC20.Transfer(sender=owner, receiver=empty(address), value=shares)
    assert extcall IERC20(asset).transfer(receiver, assets, default_return_value=True)
    log IERC4626.Withdraw(
        sender=msg.sender, receiver=receiver, owner=owner, assets=assets, shares=shares
    )


@external
def transfer(receiver: address, shares: uint256) -> bool:
    self.move(msg.sender, receiver, shares)
    return True


@external
def transferFrom(owner: address, receiver: address, shares: uint256) -> bool:
    self.allowance[owner][msg.sender] -= shares
    self.move(owner, receiver, shares)
    return True


@external
def approve(spender: address, shares: uint256) -> bool:
    self.allowance[msg.sender][spender] = shares
    log IERC20.Approval(owner=msg.sender, spender=spender, value=shares)
    return True


@external
def deposit(assets: uint256, receiver: address) -> uint256:
    shares: uint256 = self.to_shares(assets, False)
    self.enter(assets, shares, receiver)
    return shares


@external
def mint(shares: uint256, receiver: address) -> uint256:
    assets: uint256 = self.to_assets(shares, True)
    self.enter(assets, shares, receiver)
    return assets


@external
def withdraw(assets: uint256, receiver: address, owner: address) -> uint256:
    shares: uint256 = self.to_shares(assets, True)
    self.leave(assets, shares, receiver, owner)
    return shares


@external
def redeem(shares: uint256, receiver: address, owner: address) -> uint256:
    assets: uint256 = self.to_assets(shares, False)
    self.leave(assets, shares, receiver, owner)
    return assets


@external
@view
def totalAssets() -> uint256:
    return self.held()


@external
@view
def convertToShares(assets: uint256) -> uint256:
    return self.to_shares(assets, False)


@external
@view
def convertToAssets(shares: uint256) -> uint256:
    return self.to_assets(shares, False)


@external
@view
def previewDeposit(assets: uint256) -> uint256:
    return self.to_shares(assets, False)


@external
@view
def previewMint(shares: uint256) -> uint256:
    return self.to_assets(shares, True)


@external
@view
def previewWithdraw(assets: uint256) -> uint256:
    return self.to_shares(assets, True)


@external
@view
def previewRedeem(shares: uint256) -> uint256:
    return self.to_assets(shares, False)


@external
@view
def maxDeposit(receiver: address) -> uint256:
    return max_value(uint256)


@external
@view
def maxMint(receiver: address) -> uint256:
    return max_value(uint256)


@external
@view
def maxWithdraw(owner: address) -> uint256:
    return self.to_assets(self.balanceOf[owner], False)


@external
@view
def maxRedeem(owner: address) -> uint256:
    return self.balanceOf[owner]
