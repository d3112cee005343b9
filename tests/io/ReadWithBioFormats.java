// Prints what Bio-Formats sees in each file, a line of JSON for each level of each image.
// It is set up as QuPath sets it up, with the levels of a pyramid kept together.

import java.util.ArrayList;
import java.util.List;
import java.util.zip.CRC32;
import loci.common.DebugTools;
import loci.formats.FormatTools;
import loci.formats.ImageReader;
import loci.formats.MetadataTools;
import loci.formats.meta.IMetadata;
import ome.units.UNITS;

public class ReadWithBioFormats {
    public static void main(String[] paths) throws Exception {
        DebugTools.setRootLevel("OFF");
        ImageReader reader = new ImageReader();
        reader.setFlattenedResolutions(false);
        for (String path : paths) {
            IMetadata metadata = MetadataTools.createOMEXMLMetadata();
            reader.setMetadataStore(metadata);
            reader.setId(path);
            for (int series = 0; series < reader.getSeriesCount(); series++) {
                reader.setSeries(series);
                for (int level = 0; level < reader.getResolutionCount(); level++) {
                    reader.setResolution(level);
                    System.out.println(described(reader, metadata));
                }
            }
            reader.close();
        }
    }

    static String described(ImageReader reader, IMetadata metadata) throws Exception {
        int series = reader.getSeries();
        CRC32 checksum = new CRC32();
        List<Object> colours = new ArrayList<>(), depths = new ArrayList<>();
        for (int t = 0; t < reader.getSizeT(); t++)
            for (int z = 0; z < reader.getSizeZ(); z++)
                for (int c = 0; c < reader.getEffectiveSizeC(); c++)
                    checksum.update(reader.openBytes(reader.getIndex(z, c, t)));
        for (int c = 0; c < metadata.getChannelCount(series); c++) {
            var colour = metadata.getChannelColor(series, c);
            if (colour != null)
                colours.add(List.of(colour.getRed(), colour.getGreen(), colour.getBlue()));
        }
        for (int plane = 0; plane < metadata.getPlaneCount(series); plane++) {
            var depth = metadata.getPlanePositionZ(series, plane);
            if (depth != null) depths.add(depth.value(UNITS.MICROMETER));
        }
        return String.format(
            "{\"tzcyx\": %s, \"type\": \"%s\", \"rgb\": %s, \"pixel_um\": %s, "
                + "\"colours\": %s, \"depths_um\": %s, \"crc32\": %s}",
            List.of(reader.getSizeT(), reader.getSizeZ(), reader.getSizeC(), reader.getSizeY(),
                reader.getSizeX()),
            FormatTools.getPixelTypeString(reader.getPixelType()), reader.isRGB(),
            metadata.getPixelsPhysicalSizeX(series).value(UNITS.MICROMETER),
            colours, depths, checksum.getValue());
    }
}
