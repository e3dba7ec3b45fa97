import module java.base;
import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;

/** The command loop of a peer. A command is a line of tab-separated fields: an action, then `name=value` arguments. */
class Harness {
  record Measurement(long count, long wallNanos, long cpuNanos) {}

  interface Handler {
    Measurement handle(String action, Map<String, String> arguments) throws Exception;
  }

  private static final OperatingSystemMXBean SYSTEM = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

  /** Prints one `result` line for each command, until standard input ends. An exception ends the process. */
  static void serve(Handler handler) {
    try {
      for (String line; (line = IO.readln()) != null; ) {
        var fields = line.split("\t");
        var arguments = new LinkedHashMap<String, String>();
        Arrays.stream(fields).skip(1).map(field -> field.split("=", 2)).forEach(pair -> arguments.put(pair[0], pair[1]));
        var result = handler.handle(fields[0], arguments);
        IO.println("result " + result.count + " " + result.wallNanos + " " + result.cpuNanos);
      }
    } catch (Throwable error) {
      error.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  /** Times `operation`, which returns its message count. */
  static Measurement measure(Callable<Long> operation) throws Exception {
    long cpu = SYSTEM.getProcessCpuTime(), wall = System.nanoTime();
    long count = operation.call();
    return new Measurement(count, System.nanoTime() - wall, SYSTEM.getProcessCpuTime() - cpu);
  }

  /** Reads a file of length-prefixed messages. */
  static byte[][] readMessages(String path) throws IOException {
    var messages = new ArrayList<byte[]>();
    for (var file = ByteBuffer.wrap(Files.readAllBytes(Path.of(path))); file.hasRemaining(); ) {
      messages.add(new byte[file.getInt()]);
      file.get(messages.getLast());
    }
    return messages.toArray(byte[][]::new);
  }

  /** Returns the arguments whose names start with `prefix`, without that prefix. */
  static Map<String, String> selectByPrefix(Map<String, String> arguments, String prefix) {
    var selected = new LinkedHashMap<String, String>();
    arguments.forEach((name, value) -> {
      if (name.startsWith(prefix)) selected.put(name.substring(prefix.length()), value);
    });
    return selected;
  }
}
