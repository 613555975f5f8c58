import socket

from harness import free_ports


def test_a_port_that_waits_for_its_program_is_given_to_nobody_else():
    promised = [port for _ in range(200) for port in free_ports(3)]
    assert len(set(promised)) == 600
    for _ in range(1000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in promised
