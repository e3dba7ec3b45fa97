package colstream.spark;

/** A failed read or write. An invalid option is an {@link IllegalArgumentException} instead. */
public final class ColstreamException extends IllegalStateException {
    private static final long serialVersionUID = 1L;

    private final String kind;

    ColstreamException(String kind, String message) {
        super(message);
        this.kind = kind;
    }

    /** Returns the name of the Rust {@code ErrorKind}, such as {@code DataLoss} or {@code MalformedMessage}. */
    public String getKind() {
        return kind;
    }
}
