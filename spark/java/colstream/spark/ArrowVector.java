package colstream.spark;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.util.stream.Stream;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.MapType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarArray;
import org.apache.spark.sql.vectorized.ColumnarMap;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

/**
 * Reads an array of the Arrow C data interface in place, so the jar does not depend on Spark's version of Arrow.
 *
 * <p>It is one final class for every type, so that the JIT inlines each call in Spark's generated code. The reads are
 * unchecked: the library exports exactly the type of the vector, and Spark reads only rows of the current batch.
 */
final class ArrowVector extends ColumnVector {
    // The byte offsets of the fields of `struct ArrowArray`.
    private static final int LENGTH = 0;
    private static final int NULL_COUNT = 8;
    private static final int OFFSET = 16;
    private static final int BUFFER_COUNT = 24;
    private static final int BUFFERS = 40;
    private static final int CHILDREN = 48;

    private final ArrowVector[] children;
    private int nullCount;
    /** The index of row 0 in the buffers. */
    private long firstIndex;
    /** 0 in an array of the null type. */
    private long validity;
    /** The fixed-width values, or the offsets of variable-length ones. */
    private long values;
    private long bytes;

    ArrowVector(DataType sparkType) {
        super(sparkType);
        children = getChildTypes(type).map(ArrowVector::new).toArray(ArrowVector[]::new);
    }

    private static Stream<DataType> getChildTypes(DataType type) {
        if (type instanceof StructType struct) {
            return Stream.of(struct.fields()).map(StructField::dataType);
        }
        if (type instanceof ArrayType array) {
            return Stream.of(array.elementType());
        }
        if (type instanceof MapType map) {
            return Stream.of(new StructType().add("key", map.keyType()).add("value", map.valueType()));
        }
        return Stream.empty();
    }

    /** Points this vector and its children at {@code array}, and returns its length. */
    int bind(long array, long parentOffset) {
        nullCount = (int) readLong(array + NULL_COUNT);
        firstIndex = parentOffset + readLong(array + OFFSET);
        validity = getBuffer(array, 0);
        values = getBuffer(array, 1);
        bytes = getBuffer(array, 2);
        for (int index = 0; index < children.length; index++) {
            long child = readLong(readLong(array + CHILDREN) + (long) index * Long.BYTES);
            children[index].bind(child, type instanceof StructType ? firstIndex : 0);
        }
        return (int) readLong(array + LENGTH);
    }

    /** The reader owns the memory. */
    @Override
    public void close() {
    }

    @Override
    public boolean hasNull() {
        return nullCount > 0;
    }

    @Override
    public int numNulls() {
        return nullCount;
    }

    @Override
    public boolean isNullAt(int row) {
        return nullCount > 0 && (validity == 0 || !readBit(validity, row));
    }

    @Override
    public boolean getBoolean(int row) {
        return readBit(values, row);
    }

    @Override
    public byte getByte(int row) {
        return Platform.getByte(null, getAddress(row, Byte.BYTES));
    }

    @Override
    public short getShort(int row) {
        return Platform.getShort(null, getAddress(row, Short.BYTES));
    }

    @Override
    public int getInt(int row) {
        return Platform.getInt(null, getAddress(row, Integer.BYTES));
    }

    @Override
    public long getLong(int row) {
        return readLong(getAddress(row, Long.BYTES));
    }

    @Override
    public float getFloat(int row) {
        return Platform.getFloat(null, getAddress(row, Float.BYTES));
    }

    @Override
    public double getDouble(int row) {
        return Platform.getDouble(null, getAddress(row, Double.BYTES));
    }

    @Override
    public Decimal getDecimal(int row, int precision, int scale) {
        if (isNullAt(row)) {
            return null;
        }
        long address = getAddress(row, 2 * Long.BYTES);
        long low = readLong(address);
        if (precision <= Decimal.MAX_LONG_DIGITS()) {
            return Decimal.createUnsafe(low, precision, scale);
        }
        byte[] bigEndian = ByteBuffer.allocate(2 * Long.BYTES).putLong(readLong(address + Long.BYTES)).putLong(low).array();
        return Decimal.apply(new BigDecimal(new BigInteger(bigEndian), scale), precision, scale);
    }

    @Override
    public UTF8String getUTF8String(int row) {
        if (isNullAt(row)) {
            return null;
        }
        int start = getInt(row);
        return UTF8String.fromAddress(null, bytes + start, getInt(row + 1) - start);
    }

    @Override
    public byte[] getBinary(int row) {
        if (isNullAt(row)) {
            return null;
        }
        int start = getInt(row);
        byte[] copy = new byte[getInt(row + 1) - start];
        Platform.copyMemory(null, bytes + start, copy, Platform.BYTE_ARRAY_OFFSET, copy.length);
        return copy;
    }

    @Override
    public ColumnarArray getArray(int row) {
        if (isNullAt(row)) {
            return null;
        }
        int start = getInt(row);
        return new ColumnarArray(children[0], start, getInt(row + 1) - start);
    }

    @Override
    public ColumnarMap getMap(int row) {
        if (isNullAt(row)) {
            return null;
        }
        int start = getInt(row);
        return new ColumnarMap(children[0].children[0], children[0].children[1], start, getInt(row + 1) - start);
    }

    @Override
    public ColumnVector getChild(int ordinal) {
        return children[ordinal];
    }

    private long getAddress(int row, int width) {
        return values + (firstIndex + row) * width;
    }

    private boolean readBit(long bitmap, int row) {
        long index = firstIndex + row;
        return (Platform.getByte(null, bitmap + (index >>> 3)) >> (index & 7) & 1) != 0;
    }

    private static long getBuffer(long array, int index) {
        return index < readLong(array + BUFFER_COUNT) ? readLong(readLong(array + BUFFERS) + (long) index * Long.BYTES) : 0;
    }

    private static long readLong(long address) {
        return Platform.getLong(null, address);
    }
}
