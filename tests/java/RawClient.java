import java.io.*;
import java.net.*;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.atomic.AtomicLong;
import java.util.zip.CRC32C;

/** A faulty client. It writes the protocol itself, since Kafka's own clients cannot be made to do this, or not cheaply. */
abstract class RawClient extends Client {
    private static final short PRODUCE = 0, SASL_HANDSHAKE = 17, SASL_AUTHENTICATE = 36;
    /** Far above the ids that a controller hands out. */
    private static final AtomicLong NEXT_PRODUCER_ID = new AtomicLong(1L << 32);

    final InetSocketAddress address;

    RawClient(Conversation.Fields fields) {
        super(fields);
        address = new InetSocketAddress("127.0.0.1", fields.number("port"));
    }

    /** Handles at most that many, and returns how many it handled. */
    abstract int act(int allowed) throws IOException;

    @Override int step(int allowed) {
        try {
            int handled = allowed > 0 ? act(allowed) : 0;
            records.addAndGet(handled);
            return handled;
        } catch (IOException e) {
            errors.incrementAndGet();
            e.printStackTrace();
            return allowed;
        }
    }

    /** Gives every batch a new producer id, as an application does that makes a producer for each request. */
    static final class NewProducers extends RawClient {
        private final Connection connection;
        private final String topic;
        private final int partitions;

        NewProducers(Conversation.Fields fields) throws IOException {
            super(fields);
            topic = fields.text("topic");
            partitions = fields.number("partitions");
            connection = new Connection(address);
        }

        @Override int act(int allowed) throws IOException {
            int count = Math.min(allowed, partitions);
            connection.produce(null, topic, count);
            return count;
        }

        @Override void close(Duration patience) { closeQuietly(connection); }
    }

    /** Each step opens its connections at once. They stay open until the client ends, or until its next burst. */
    static final class Connecting extends RawClient {
        private static final int BURST = 15;

        private final List<SocketChannel> open = new ArrayList<>();
        private final boolean keeps;

        Connecting(Conversation.Fields fields, boolean keeps) {
            super(fields);
            this.keeps = keeps;
        }

        @Override int act(int allowed) throws IOException {
            if (!keeps) {
                if (allowed < BURST) return 0;
                close(Duration.ZERO);
            }
            for (int i = 0; i < allowed; i++) {
                SocketChannel channel = SocketChannel.open();
                open.add(channel);
                channel.configureBlocking(false);
                channel.connect(address);
            }
            return allowed;
        }

        @Override void close(Duration patience) {
            open.forEach(RawClient::closeQuietly);
            open.clear();
        }
    }

    /** Logs in with SASL/PLAIN as a user that does not exist. */
    static final class WrongLogins extends RawClient {
        WrongLogins(Conversation.Fields fields) { super(fields); }

        @Override int act(int allowed) throws IOException {
            try (var connection = new Connection(address)) {
                connection.ask(SASL_HANDSHAKE, 1, out -> out.writeUTF("PLAIN"));
                connection.ask(SASL_AUTHENTICATE, 0, out -> sized(out, "\0retired\0outdated".getBytes(StandardCharsets.UTF_8)));
            }
            return 1;
        }

        @Override void close(Duration patience) {}
    }

    /** Writes to partition 0 in a transaction that no coordinator has heard of, so that none will end it. */
    static void hangTransaction(Conversation.Fields fields) throws IOException {
        try (var connection = new Connection(new InetSocketAddress("127.0.0.1", fields.number("port")))) {
            connection.produce("forgotten", fields.text("topic"), 1);
        }
    }

    private interface Body { void write(DataOutputStream out) throws IOException; }

    private static final class Connection implements Closeable {
        private final Socket socket = new Socket();

        Connection(InetSocketAddress address) throws IOException {
            socket.connect(address, 30_000);
            socket.setSoTimeout(30_000);
            socket.setTcpNoDelay(true);
        }

        /** One record for each of the first partitions, each from a new producer. */
        void produce(String transactionalId, String topic, int partitions) throws IOException {
            var reply = ask(PRODUCE, 3, out -> {
                if (transactionalId == null) out.writeShort(-1); else out.writeUTF(transactionalId);
                out.writeShort(-1); // acks
                out.writeInt(30_000);
                out.writeInt(1);
                out.writeUTF(topic);
                out.writeInt(partitions);
                for (int partition = 0; partition < partitions; partition++) {
                    out.writeInt(partition);
                    sized(out, batch(transactionalId != null));
                }
            });
            reply.skipBytes(4); // the number of topics
            reply.readUTF();
            reply.skipBytes(8); // the number of partitions, and the first one's index
            short error = reply.readShort();
            if (error != 0) throw new IOException("the broker answered with error " + error);
        }

        /** Returns the reply after its header. */
        DataInputStream ask(short key, int version, Body body) throws IOException {
            byte[] request = bytes(out -> {
                out.writeShort(key);
                out.writeShort(version);
                out.writeInt(0); // the correlation id
                out.writeUTF("lab-raw");
                body.write(out);
            });
            socket.getOutputStream().write(bytes(out -> sized(out, request)));
            var input = new DataInputStream(socket.getInputStream());
            byte[] reply = new byte[input.readInt()];
            input.readFully(reply);
            return new DataInputStream(new ByteArrayInputStream(reply, 4, reply.length - 4));
        }

        @Override public void close() throws IOException { socket.close(); }
    }

    private static byte[] batch(boolean transactional) throws IOException {
        long now = System.currentTimeMillis();
        byte[] checked = bytes(out -> {
            out.writeShort(transactional ? 0x10 : 0);
            out.writeInt(0); // the last offset's delta
            out.writeLong(now);
            out.writeLong(now);
            out.writeLong(NEXT_PRODUCER_ID.getAndIncrement());
            out.writeShort(0); // the producer's epoch
            out.writeInt(0); // the first sequence number
            out.writeInt(1);
            out.write(new byte[] {14, 0, 0, 0, 1, 2, 'x', 0}); // a record with no key, and the value "x"
        });
        var checksum = new CRC32C();
        checksum.update(checked);
        var batch = ByteBuffer.allocate(21 + checked.length).putLong(0).putInt(9 + checked.length);
        return batch.putInt(-1).put((byte) 2).putInt((int) checksum.getValue()).put(checked).array();
    }

    private static byte[] bytes(Body body) throws IOException {
        var bytes = new ByteArrayOutputStream();
        body.write(new DataOutputStream(bytes));
        return bytes.toByteArray();
    }

    private static void sized(DataOutputStream out, byte[] bytes) throws IOException {
        out.writeInt(bytes.length);
        out.write(bytes);
    }

    private static void closeQuietly(Closeable socket) {
        try {
            socket.close();
        } catch (IOException e) {
            // The broker has closed it already.
        }
    }
}
