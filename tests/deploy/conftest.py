from tests.setups.conftest import gate, rig

__all__ = ["gate", "rig"]
