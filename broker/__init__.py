"""Links to a broker, an in-memory stand-in, and the set-up of the embedded broker, Mosquitto and RabbitMQ."""
