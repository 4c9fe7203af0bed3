from tests.support.evm_rig import make_rig, rig

__all__ = ["make_rig", "rig"]
